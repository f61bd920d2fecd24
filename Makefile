PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
CONDA_TOOL ?= $(shell command -v micromamba || command -v mamba || echo conda)
BIN := .venv/bin
REMEDY := Install Python $(PYTHON_VERSION), or say where it is: make PYTHON=/path/to/python$(PYTHON_VERSION)

.PHONY: install install-paper demo serve test test-paper lint bench gpu-check lock

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock .python-version
	@found=$$($(PYTHON) -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2> /dev/null) || { \
		echo "$(PYTHON) was not found. $(REMEDY)" >&2; exit 1; }; \
	[ "$$found" = "$(PYTHON_VERSION)" ] || { \
		echo "$(PYTHON) is Python $$found, but requirements.lock is for $(PYTHON_VERSION)," \
			"the newest for which hdbscan and h5py have builds. $(REMEDY)" >&2; exit 1; }
	@$(BIN)/python -V 2> /dev/null | grep -qF "Python $(PYTHON_VERSION)." || rm -rf .venv  # made by another Python
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

# The lock file would replace conda's PyTorch, which detectron2 was compiled against.
install-paper: .conda/installed

.conda/installed: pyproject.toml environment.yml
	rm -rf .conda
	$(CONDA_TOOL) env create --yes --quiet --prefix ./.conda --file environment.yml
	.conda/bin/python -m pip install --quiet --editable '.[paper]' pytest hypothesis
	touch $@

demo: install
	$(BIN)/capmill demo

serve: install
	$(BIN)/capmill serve

# A file's tests share fixtures, and some follow one another, so each file stays with one worker.
# Each worker has one thread, so that two fit on two cores.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-paper: install-paper
	CAPMILL_REQUIRE_DETECTRON2=1 .conda/bin/python -m pytest -m detectron2 tests/models tests/tasks/stages/test_paper_recipe.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright

# Needs CAPMILL_TEST_DATA and an idle machine. docs/benchmarks.md lists the longer ones.
bench: install
	$(BIN)/python -m benchmarks.build
	$(BIN)/python -m benchmarks.captioners
	$(BIN)/python -m benchmarks.tag_accuracy
	$(BIN)/python -m benchmarks.scoring speed command

gpu-check: install
	$(BIN)/python -m capmill.tasks.gpu_check

lock:
	uv pip compile pyproject.toml --extra dev --universal --python-version $(PYTHON_VERSION) --prerelease disallow \
		--no-header --no-annotate --output-file requirements.lock
