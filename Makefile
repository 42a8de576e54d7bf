PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# One cluster runs at a time. Where its tests mostly wait, several workers share it.
TIERS := unit cluster node chart sandbox
TIER_unit := tests/unit
TIER_cluster := tests/cluster -n 8
TIER_node := tests/node -n 4
TIER_chart := tests/chart
TIER_sandbox := tests/sandbox

.PHONY: demo test lint bench chaos upgrade guest image release chart picture

demo: $(VENV)/.sandbox
	@$(BIN)/podsteward demo

test: $(VENV)/.sandbox $(VENV)/.test
ifdef TESTS
	$(BIN)/pytest $(TESTS)
else
	@status=0; $(foreach tier,$(TIERS),$(BIN)/pytest $(TIER_$(tier)) || status=1;) exit $$status
endif

lint: $(VENV)/.sandbox $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: $(VENV)/.sandbox $(VENV)/.test $(VENV)/.bench
	$(BIN)/python -m benchmarks $(BENCH)

chaos: $(VENV)/.sandbox $(VENV)/.test
	CHAOS_SECONDS=600 CHAOS_SEED=$(or $(SEED),$$$$) $(BIN)/pytest -s tests/chart/test_3_chaos.py

upgrade: $(VENV)/.sandbox $(VENV)/.test
	$(BIN)/pytest -s tests/upgrade

guest: $(VENV)/.sandbox $(VENV)/.test
	$(BIN)/python -m tests.support.programs etcd kubelet consul >/dev/null  # The guest has no network.
	tools/guest $(BIN)/pytest -s --color=no -p no:cacheprovider tests/guest

image:
	tools/image localhost/podsteward:dev dist/podsteward.oci.tar

release: $(VENV)/.sandbox $(VENV)/.test
	PATH="$$PWD/$(BIN):$$($(BIN)/python -m tests.support.programs helm syft):$$PATH" tools/release

picture: $(VENV)/.sandbox $(VENV)/.test
	$(BIN)/python -m benchmarks picture

chart: $(VENV)/.sandbox
	PYTHONPATH=tools $(BIN)/python -m podsteward_tools.chart charts/podsteward
	PYTHONPATH=tools $(BIN)/python -m podsteward_tools.reference docs/reference.md
	COLUMNS=80 $(BIN)/python -m podsteward --help >src/podsteward/cli/help.txt

# One stamp for each extra, so that the demo does not wait for the linters to install.
$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing podsteward[$*] into $(VENV)"
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[$*]'
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("podsteward needs Python 3.11 or newer: make PYTHON=python3.11")'
	@$(PYTHON) -m venv $(VENV)
