# Rules for the Go package. Included by the root Makefile, so paths start at the root.

GO_OUT := $(CURDIR)/target/go
GO_MODULES := clients/go clients/go/bench
STATICCHECK := $(GO_OUT)/staticcheck

.PHONY: go-toolchain go-worker lint-go test-go test-languages bench-go

lint: lint-go
test-all: test-go test-languages

go-toolchain:
	@scripts/need.sh cc go

$(STATICCHECK): clients/go/go.mk | go-toolchain
	GOBIN='$(GO_OUT)' go install honnef.co/go/tools/cmd/staticcheck@v0.8.2
	@touch '$@'

go-worker: go-toolchain
	go build -C clients/go -o '$(GO_OUT)/worker' ./internal/worker

lint-go: $(STATICCHECK) ## Run gofmt, go vet and staticcheck on the Go package
	@test -z "$$(gofmt -l clients/go | tee -a /dev/stderr)"
	for module in $(GO_MODULES); do (cd $$module; go vet ./...; '$(STATICCHECK)' ./...); done

test-go: build venv go-worker ## Test the Go package (SERVER=system, ARGS for pytest)
	@scripts/need.sh git
	@$(WITH_SERVER) CACHESHIELD_MODULE='$(MODULE)' CACHESHIELD_DRIVERS=go $(PYTHON) -m pytest clients/tests --quiet $(PARALLEL) $(ARGS)

test-languages: build venv node-package go-worker target/java/worker.args ## Test Python, Node, Go and Java against each other
	@$(WITH_SERVER) CACHESHIELD_MODULE='$(MODULE)' CACHESHIELD_DRIVERS='threads ioredis go java' $(PYTHON) -m pytest \
		clients/tests/test_languages.py --quiet

bench-go: build venv go-toolchain ## Measure the Go package beside go-redis/cache and rueidisaside
	go build -C clients/go/bench -o '$(GO_OUT)/bench' .
	@$(WITH_SERVER) CACHESHIELD_MODULE='$(MODULE)' PYTHONPATH=clients/tests $(PYTHON) clients/go/bench/run.py '$(GO_OUT)/bench'
