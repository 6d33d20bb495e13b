# The test servers are installed here, and each test starts and stops those it needs.
export TEST_SERVERS ?= $(CURDIR)/.servers
export AWS_EC2_METADATA_DISABLED = true

CONDA = micromamba create --yes --quiet --override-channels --channel conda-forge --prefix $(@D)
JS = internal/testserver/js

.PHONY: test lint servers bench chaos soak test-old-rabbitmq

# Packages run side by side, because most of their time is spent waiting on servers.
# Two run alone: beside others on a small machine, their brokers stop answering in time.
test: servers
	go test -race -p 3 -timeout 9m $$(go list ./... | grep -Ev '/internal/(chaos|scenario)$$')
	go test -race -p 1 -timeout 9m ./internal/chaos ./internal/scenario
	cd bench && go test -race ./...

lint: $(TEST_SERVERS)/lint/.installed
	go vet ./... && $(TEST_SERVERS)/lint/bin/golangci-lint run ./...
	cd bench && go vet ./... && $(TEST_SERVERS)/lint/bin/golangci-lint run ./...

bench: servers
	cd bench && go run . $(ARGS)

# ARGS sets the size, as in ARGS="-messages 100000 -faults 100". ARGS=-h lists the flags.
SEED ?= 1
chaos: servers
	go run ./internal/chaos/cmd -seed $(SEED) $(ARGS)

SOAK ?= 20m
soak: servers
	go run ./internal/chaos/cmd -seed $(SEED) -soak $(SOAK)

test-old-rabbitmq: servers $(TEST_SERVERS)/rabbitmq-3.10.8/.installed $(TEST_SERVERS)/rabbitmq-3.13.7/.installed
	TEST_RABBITMQ_DIR=$(TEST_SERVERS)/rabbitmq-3.10.8 go test -race -count 1 ./transport/rabbitmq
	TEST_RABBITMQ_DIR=$(TEST_SERVERS)/rabbitmq-3.13.7 go test -race -count 1 ./transport/rabbitmq

servers: $(TEST_SERVERS)/env/.installed $(TEST_SERVERS)/moto/.installed $(JS)/node_modules/.package-lock.json

$(TEST_SERVERS)/env/.installed:
	$(CONDA) rabbitmq-server=4.2.5 redis-server=8.8.0 postgresql=18.6 nodejs=22.22.3
	touch $@

$(TEST_SERVERS)/moto/.installed:
	$(CONDA) moto=5.1.22 python=3.12 flask flask-cors
	touch $@

$(TEST_SERVERS)/lint/.installed:
	$(CONDA) golangci-lint=2.12.2
	touch $@

$(TEST_SERVERS)/rabbitmq-%/.installed:
	$(CONDA) rabbitmq-server=$*
	touch $@

$(JS)/node_modules/.package-lock.json: $(JS)/package-lock.json | $(TEST_SERVERS)/env/.installed
	cd $(JS) && PATH="$(TEST_SERVERS)/env/bin:$$PATH" npm ci --no-audit --no-fund
