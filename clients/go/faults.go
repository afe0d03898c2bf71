package cacheshield

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/redis/go-redis/v9"
)

// unavailable doesn't wrap its cause, whose timeout would pass for the caller's own.
func unavailable(addr string, cause error) error {
	return fmt.Errorf("%w: %s: %v", ErrUnavailable, addr, cause)
}

func hasPrefix(err error, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) })
}

// isOutage tells a server that can't serve from one that refuses a command, or a client that is set up wrongly.
func isOutage(err error) bool {
	if _, ok := errors.AsType[redis.Error](err); ok {
		return hasPrefix(err, "LOADING", "READONLY", "MASTERDOWN", "CLUSTERDOWN", "BUSY ", "max number of clients")
	}
	_, isUntrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return !isUntrusted
}

func isTimeout(err error) bool {
	if err == nil {
		return false
	}
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrPoolExhausted)
}

// explainRefusal types a server's error reply. One that only refuses writes still serves hits, so no breaker opens.
func (s *servers) explainRefusal(err error) error {
	switch {
	case hasPrefix(err, "unknown command"):
		return fmt.Errorf("%w (%v)", ErrModuleMissing, err)
	case hasPrefix(err, "OOM", "MISCONF", "NOREPLICAS", "TRYAGAIN") || isOutage(err):
		s.report(EventRedisError, "", err)
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return err
}

// element types an error that is one key's answer, in a batch or an inbox.
func (s *servers) element(raw any) any {
	if err, ok := raw.(error); ok {
		return s.explainRefusal(err)
	}
	return raw
}
