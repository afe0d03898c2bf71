package cacheshield

import (
	"context"
	"slices"
	"sync"
)

const mostWithdrawn = 100_000

// A letter is an inbox's answer to a ticket. A nil reply says that the inbox was lost.
type letter struct {
	entry  *entry
	inbox  *inbox
	ticket int64
	reply  any
}

// A mailbox holds a call's letters.
type mailbox struct {
	mu      sync.Mutex
	letters []letter
	bell    chan struct{}
}

func (m *mailbox) put(letters ...letter) {
	m.mu.Lock()
	m.letters = append(m.letters, letters...)
	m.mu.Unlock()
	select {
	case m.arrival() <- struct{}{}:
	default:
	}
}

func (m *mailbox) take() []letter {
	m.mu.Lock()
	defer m.mu.Unlock()
	letters := m.letters
	m.letters = nil
	return letters
}

// arrival is signalled when letters have come. A call that never waits never makes it.
func (m *mailbox) arrival() chan struct{} {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.bell == nil {
		m.bell = make(chan struct{}, 1)
	}
	return m.bell
}

// issueTickets numbers the entries in a row, before their read is sent, since an answer can overtake
// the read's reply. It returns nil if they must do without an inbox.
func (n *node) issueTickets(mail *mailbox, entries []*entry) *inbox {
	for _, e := range entries {
		if e.inbox != nil {
			e.inbox.forget(e.ticket)
			e.inbox = nil
		}
	}
	for n.hasInbox() {
		if b := n.inbox.Load(); b.issue(mail, entries) {
			return b
		}
	}
	return nil
}

func (b *inbox) issue(mail *mailbox, entries []*entry) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.dropped {
		return false
	}
	for _, e := range entries {
		b.last++
		e.inbox, e.ticket = b, b.last
		b.waiting[b.last] = addressee{mail, e}
	}
	return true
}

func (b *inbox) forget(ticket int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.waiting, ticket)
}

// withdrawTickets ends whatever wait or lease the entries' tickets have, without holding up the caller.
func withdrawTickets(entries []*entry) {
	if len(entries) == 0 {
		return
	}
	tickets := map[*inbox][]int64{}
	for _, e := range entries {
		if e.inbox != nil {
			e.inbox.forget(e.ticket)
			tickets[e.inbox] = append(tickets[e.inbox], e.ticket)
			e.inbox = nil
		}
	}
	for b, each := range tickets {
		go b.withdraw(each)
	}
}

// withdraw drops the inbox if it can't be sure of the tickets, or their leases would last until their deadlines.
func (b *inbox) withdraw(tickets []int64) {
	b.mu.Lock()
	isStarted, isDropped := b.client != nil, b.dropped
	b.mu.Unlock()
	if !isStarted || isDropped {
		b.drop()
		return
	}
	<-b.settled
	slices.Sort(tickets)
	var requests []*request
	for len(tickets) > 0 {
		run := 1
		for run < min(len(tickets), mostWithdrawn) && tickets[run] == tickets[0]+int64(run) {
			run++
		}
		requests = append(requests, &request{args: []any{"CACHE.WITHDRAW", b.id, tickets[0], run}})
		tickets = tickets[run:]
	}
	b.node.send(context.Background(), quietly, requests)
	if slices.ContainsFunc(requests, func(r *request) bool { return r.err != nil }) {
		b.drop()
	}
}
