PYTHON ?= python3
BIN := .venv/bin
PACKAGES := package events model engine topics stream trainer replay cli
SOURCES := $(sort $(shell find $(PACKAGES) -type f -not -path '*/__pycache__/*'))
# A strict editable install links file by file, so it is redone when a file comes or goes.
STAMP := build/installed-$(shell echo $(CURDIR) $(SOURCES) | cksum | cut -d' ' -f1)

.PHONY: demo test lint install

demo: install
	$(BIN)/liverecall demo

test: lint
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p liverecall
	$(BIN)/lint-imports

install: $(STAMP)

$(STAMP): pyproject.toml constraints.txt $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt \
		--reinstall-package liverecall --config-settings-package liverecall:editable_mode=strict --editable '.[dev]'
	rm -f build/installed-*
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
