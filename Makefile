VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
# The guest runs on the engine's machine, which need not be this one.
ENGINE_ARCH ?= $(or $(shell docker version --format '{{.Server.Arch}}' 2>/dev/null),$(shell go env GOHOSTARCH))
BIN ?= bin
DIST ?= dist

VENV := $(CURDIR)/.cache/venv/bin
WEB := internal/api/web
TS := clients/typescript
NODE_LINTED := $(WEB) $(TS)
PEERS := $(CURDIR)/.cache/peers/bin
BIOME := $(CURDIR)/$(WEB)/node_modules/.bin/biome
WITH_ENV := $(CURDIR)/scripts/with-env.sh
IN_CLUSTER := $(WITH_ENV) $(CURDIR)/scripts/cluster.sh exec
# The linter's cache holds paths, so one that is shared gives a clone the findings of another.
export GOLANGCI_LINT_CACHE := $(CURDIR)/.cache/golangci-lint
# Many machines set this, and each Python process of the tests would then compile its libraries anew.
unexport PYTHONDONTWRITEBYTECODE
# The guest's bytes are part of the image's tag, so they must depend on its source alone.
GO_BUILD := CGO_ENABLED=0 go build -trimpath -buildvcs=false
SIDE_BY_SIDE := --no-print-directory --jobs 3 --output-sync
# The race detector multiplies these packages' time, so they get it only with RACE=all. e2e/faults, which always has it,
# runs the whole daemon. Without it, tests reuse the packages that the build compiled.
UNRACED := /(e2e|format|images|internal/checkpoint)$$
GO_TEST := $(if $(filter all,$(RACE)),go test -race,env CGO_ENABLED=0 go test -trimpath) -count=1 -p 2 -timeout 30m

# Python tests and source are found, not listed, so that none is forgotten.
find = $(shell find * \( -name node_modules -o -name '.?*' -o -name dist -o -name build \) -prune -o $(1) -print)
PYTHON_TESTS ?= $(filter-out e2e/cluster,$(sort $(patsubst %/tests,%,$(patsubst %/,%,$(dir $(call find,-name 'test_*.py'))))))
PYTEST_TARGETS := $(addprefix pytest/,$(PYTHON_TESTS))
python_source = $(shell find $(1) -name '.?*' -prune -o -name tests -prune -o -name '*.py' ! -name 'test_*' ! -name conftest.py -print)
npm_run = @set -e; for dir in $(NODE_LINTED); do \
	scripts/ensure-node-modules.sh $$dir; echo "npm run $(1) in $$dir"; (cd $$dir && npm run --silent $(1)); \
done

.PHONY: help build guest engine venv image daemon-image setup servers test-tools run test test-go test-python $(PYTEST_TARGETS) test-typescript test-cluster lint lint-go lint-python lint-node lint-shell fmt bench soak token-audit dist clean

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

daemon-image: engine ## Build the daemon's own image and print its tag
	@scripts/daemon-image.sh

setup: image ## Provide the engine, the binaries and the sandbox image

run: setup ## Set up, then serve; ARGS='--listen :9000' passes flags
	@exec $(WITH_ENV) $(BIN)/kernelboxd serve $(ARGS)

# Many tests mostly wait, so the suites run side by side, the longest first.
test: ## Set up, then run every test; RACE=all puts every Go test under the race detector
	@$(MAKE) $(SIDE_BY_SIDE) setup venv servers test-tools
	@$(MAKE) $(SIDE_BY_SIDE) test-go test-cluster test-python test-typescript

servers:
	@scripts/ensure-redis.sh
	@scripts/ensure-s3.sh

# The tests would install these too, but within their own timeouts, and would reload the engine under other suites.
test-tools: engine
	@scripts/ensure-browser.sh >/dev/null
	@scripts/ensure-kubernetes.sh
	@scripts/ensure-runsc.sh
	@scripts/ensure-node-modules.sh e2e/e2b
	@scripts/ensure-node-modules.sh e2e/notebooks

test-go: setup venv servers
	$(WITH_ENV) $(GO_TEST) $$(go list ./... | grep -E '$(UNRACED)')
	$(WITH_ENV) go test -race -count=1 -p 2 -timeout 30m $$(go list ./... | grep -vE '$(UNRACED)')

test-python: $(PYTEST_TARGETS)

$(PYTEST_TARGETS): pytest/%: setup venv servers
	cd $* && PATH="$(VENV):$$PATH" $(WITH_ENV) python -m pytest -q --timeout 600

test-typescript: setup
	@scripts/ensure-node-modules.sh $(TS)
	cd $(TS) && $(WITH_ENV) npm test

test-cluster: setup venv servers ## Start a one-node Kubernetes cluster and test on it; needs root on Linux
	set -e; trap '$(CURDIR)/scripts/cluster.sh down' EXIT; scripts/cluster.sh up; \
	$(IN_CLUSTER) $(GO_TEST) -tags cluster ./container/kubernetes ./e2e/cluster; \
	cd e2e/cluster; PATH="$(VENV):$$PATH" $(IN_CLUSTER) python -m pytest -q --timeout 600

lint: lint-go lint-python lint-node lint-shell ## Check all Go, Python, TypeScript, JavaScript and shell

# With the build's flags, the linter reuses the packages that the build compiled.
lint-go:
	@scripts/ensure-linter.sh
	GOOS=linux CGO_ENABLED=0 GOFLAGS=-trimpath .cache/bin/golangci-lint run
	cd benchmarks/tokens/count && $(CURDIR)/.cache/bin/golangci-lint run

lint-python: venv
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	@echo mypy images/launcher; $(VENV)/mypy --strict $(call python_source,images/launcher)
	@echo mypy clients/python; $(VENV)/mypy --strict $(call python_source,clients/python)
	@echo mypy examples; $(VENV)/mypy --strict $(call python_source,examples)
	@echo mypy benchmarks; $(VENV)/mypy --strict $(call python_source,benchmarks)

lint-node:
	$(call npm_run,lint)
	cd e2e && $(BIOME) check --error-on-warnings

lint-shell: venv
	$(VENV)/shellcheck --external-sources .ci/run $(call find,-name '*.sh')

fmt: venv ## Format all Go, Python, TypeScript and JavaScript
	@scripts/ensure-linter.sh
	.cache/bin/golangci-lint fmt
	$(VENV)/ruff check --quiet --select I --fix
	$(VENV)/ruff format
	$(call npm_run,format)
	cd e2e && $(BIOME) check --write

bench: setup ## Measure speed beside the peers; takes ONLY=cell,pool QUICK=1 PUBLISH=1 FROM=results.json
	@scripts/ensure-redis.sh
	@benchmarks/ensure-peers.sh
	@$(WITH_ENV) $(PEERS)/python -m benchmarks.speed $(if $(ONLY),--only '$(ONLY)') $(if $(FROM),--from '$(FROM)') \
		$(if $(filter 1,$(QUICK)),--quick) $(if $(filter 1,$(PUBLISH)),--publish)

soak: setup ## Run 10,000 cells over 200 sessions, and fail unless memory is flat; takes PUBLISH=1
	@scripts/ensure-redis.sh
	$(WITH_ENV) go test ./e2e/faults -run NONE -bench Soak -benchtime 1x -timeout 30m $(if $(filter 1,$(PUBLISH)),-publish) $(ARGS)

token-audit: setup ## Count tokens beside the peers; takes PUBLISH=1 and ARGS=--help
	@benchmarks/ensure-peers.sh
	@$(WITH_ENV) $(PEERS)/python -m benchmarks.tokens $(if $(filter 1,$(PUBLISH)),--publish) $(ARGS)

dist: venv ## Fill dist/ with release archives; PLATFORMS=linux/amd64 narrows them
	@scripts/dist.sh '$(DIST)' $(VERSION) $(PLATFORMS)

clean: ## Remove what build and dist made
	rm -rf bin dist
