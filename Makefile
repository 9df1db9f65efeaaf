BIN := .venv/bin
# An installed uv is used, unless it is in .venv, which it would delete. Otherwise `make` installs one into .tools/.
UV := $(or $(filter-out %/$(BIN)/uv,$(shell command -v uv)),.tools/bin/uv)
PYTHON_VERSION := $(shell cat .python-version)

.PHONY: demo test accuracy lint benchmark constraints

demo: .venv/ready
	$(BIN)/crowdwatch demo $(OPTIONS)

test: .venv/ready
	$(BIN)/python -c "from edge.runners.warmup import warm_up_kernels; warm_up_kernels()"
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder -m "not (long or exclusive)" $(OPTIONS)
	$(BIN)/pytest -m exclusive $(OPTIONS)

accuracy: .venv/ready
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m long $(OPTIONS)
	$(BIN)/python -m benchmarks cameras

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/ready
	$(BIN)/python -m benchmarks $(OPTIONS)

constraints: | $(UV)
	$(UV) pip compile pyproject.toml --quiet --upgrade --all-extras --universal --no-annotate \
		--python $(PYTHON_VERSION) --custom-compile-command "make constraints" --output-file constraints.txt

# uv finds an installed interpreter of this version, or downloads one. `--seed` adds pip.
.venv/ready: pyproject.toml constraints.txt .python-version | $(UV)
	@mkdir -p .tools
	@$(UV) venv --quiet --clear --seed --python $(PYTHON_VERSION) .venv 2>.tools/setup.log || { \
		echo "Python $(PYTHON_VERSION) could not be found or downloaded (see .tools/setup.log): install python$(PYTHON_VERSION), then run make again." >&2; \
		exit 1; }
	$(UV) pip install --quiet --python .venv --compile-bytecode --constraints constraints.txt --editable '.[dev,detector]'
	@touch $@

# Debian ships pip and venv as separate packages. Either is enough. They run outside the clone, where .python-version
# cannot make pyenv refuse to start python3.
.tools/bin/uv:
	@mkdir -p .tools
	@tools="$$PWD/.tools"; (cd / && python3 -m pip install --upgrade --target "$$tools" uv \
		|| { python3 -m venv "$$tools" && "$$tools/bin/pip" install uv; }) >.tools/setup.log 2>&1 || { \
		echo "uv, which provides Python $(PYTHON_VERSION), could not be installed (see .tools/setup.log): install uv or python3-pip, then run make again." >&2; \
		exit 1; }
