VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
# The guest runs on the engine's machine, which need not be this one.
ENGINE_ARCH ?= $(or $(shell docker version --format '{{.Server.Arch}}' 2>/dev/null),$(shell go env GOHOSTARCH))
BIN ?= bin
DIST ?= dist

VENV := $(CURDIR)/.cache/venv/bin
WEB := internal/api/web
PEERS := $(CURDIR)/.cache/peers/bin
WITH_ENV := $(CURDIR)/scripts/with-env.sh
# The guest's bytes are part of the image's tag, so they must depend on its source alone.
GO_BUILD := CGO_ENABLED=0 go build -trimpath -buildvcs=false

# Python tests and source are found, not listed, so that none is forgotten.
find = $(shell find * \( -name node_modules -o -name '.?*' -o -name dist -o -name build \) -prune -o $(1) -print)
PYTHON_TESTS ?= $(sort $(patsubst %/tests,%,$(patsubst %/,%,$(dir $(call find,-name 'test_*.py')))))
python_source = $(shell find $(1) -name '.?*' -prune -o -name tests -prune -o -name '*.py' ! -name 'test_*' ! -name conftest.py -print)

.NOTPARALLEL:
.PHONY: help build guest engine venv image setup run test test-go test-python lint lint-go lint-python lint-web lint-shell fmt bench token-audit dist clean

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile

build: guest ## Build bin/kernelboxd and bin/kernelbox-guest
	@$(GO_BUILD) -ldflags '-s -w -X main.version=$(VERSION)' -o $(BIN)/kernelboxd ./cmd/kernelboxd

guest:
	@GOOS=linux GOARCH=$(ENGINE_ARCH) $(GO_BUILD) -ldflags '-s -w' -o $(BIN)/kernelbox-guest ./cmd/kernelbox-guest

engine:
	@scripts/ensure-base-image.sh

venv:
	@scripts/ensure-venv.sh

image: engine build ## Build the sandbox image and print its tag
	@$(WITH_ENV) $(BIN)/kernelboxd image build

setup: image ## Provide the engine, the binaries and the sandbox image

run: setup ## Set up, then serve; ARGS='--listen :9000' passes flags
	@exec $(WITH_ENV) $(BIN)/kernelboxd serve $(ARGS)

test: test-go test-python ## Set up, then run every test

test-go: setup venv
	@scripts/ensure-redis.sh
	@scripts/ensure-s3.sh
	$(WITH_ENV) go test -race -count=1 -p 2 -timeout 30m ./...

test-python: setup venv
	@scripts/ensure-redis.sh
	@set -e; for dir in $(PYTHON_TESTS); do \
		echo "pytest $$dir"; (cd $$dir && PATH="$(VENV):$$PATH" $(WITH_ENV) python -m pytest -q --timeout 600); \
	done

lint: lint-go lint-python lint-web lint-shell ## Check all Go, Python, JavaScript and shell

lint-go:
	@scripts/ensure-linter.sh
	GOOS=linux .cache/bin/golangci-lint run
	cd benchmarks/tokens/count && $(CURDIR)/.cache/bin/golangci-lint run

lint-python: venv
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	@echo mypy images/launcher; $(VENV)/mypy --strict $(call python_source,images/launcher)
	@echo mypy clients/python; $(VENV)/mypy --strict $(call python_source,clients/python)
	@echo mypy examples; $(VENV)/mypy --strict $(call python_source,examples)
	@echo mypy benchmarks; $(VENV)/mypy --strict $(call python_source,benchmarks)

$(WEB)/node_modules: $(WEB)/package-lock.json
	cd $(WEB) && npm ci --no-audit --no-fund --ignore-scripts
	@touch $@

lint-web: $(WEB)/node_modules
	cd $(WEB) && npm run --silent lint

lint-shell: venv
	$(VENV)/shellcheck --external-sources .ci/run $(call find,-name '*.sh')

fmt: venv $(WEB)/node_modules ## Format all Go, Python and JavaScript
	@scripts/ensure-linter.sh
	.cache/bin/golangci-lint fmt
	$(VENV)/ruff check --quiet --select I --fix
	$(VENV)/ruff format
	cd $(WEB) && npm run --silent format

bench: setup ## Measure speed beside the peers; takes ONLY=cell,pool QUICK=1 PUBLISH=1 FROM=results.json
	@scripts/ensure-redis.sh
	@benchmarks/ensure-peers.sh
	@$(WITH_ENV) $(PEERS)/python -m benchmarks.speed $(if $(ONLY),--only '$(ONLY)') $(if $(FROM),--from '$(FROM)') \
		$(if $(filter 1,$(QUICK)),--quick) $(if $(filter 1,$(PUBLISH)),--publish)

token-audit: setup ## Count tokens beside the peers; takes PUBLISH=1 and ARGS=--help
	@benchmarks/ensure-peers.sh
	@$(WITH_ENV) $(PEERS)/python -m benchmarks.tokens $(if $(filter 1,$(PUBLISH)),--publish) $(ARGS)

dist: venv ## Fill dist/ with release archives; PLATFORMS=linux/amd64 narrows them
	@scripts/dist.sh '$(DIST)' $(VERSION) $(PLATFORMS)

clean: ## Remove what build and dist made
	rm -rf bin dist
