PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: quickstart quick test test-suite test-notebooks test-lowest lab export lint pins chapters book bench reports scorecard install-check

quickstart: $(INSTALLED)  ## Run the first experiment into outputs/runs/quickstart/
	$(BIN)/ll-pretrain run quickstart

QUICK := project/test_layers.py project/test_notebooks_are_literate.py core metrics stored

quick: $(INSTALLED)  ## About a minute's checks, for use while editing; `make quick QUICK="store studies"` runs other folders of tests/
	$(BIN)/python tools/notebooks.py check
	$(BIN)/ruff check .
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet -m "not (slow or download or corpora or cuda)" $(QUICK:%=tests/%)

test: $(INSTALLED)  ## Everything that CI runs
	$(MAKE) --jobs 3 lint test-notebooks test-suite book

test-suite: $(INSTALLED)  ## pytest
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-notebooks: $(INSTALLED)  ## The notebooks' own assertions, the chapters' too, in one process
	store=$$(mktemp -d); trap 'rm -r $$store' EXIT; \
	LL_PRETRAIN_STORE=$$store OMP_NUM_THREADS=1 MPLBACKEND=agg $(BIN)/python tools/run_notebooks.py --n-workers 0

test-lowest:  ## pytest at the lowest version of every library that settings.ini allows
	$(PYTHON) tools/lowest.py .venv-lowest
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(INSTALLED)  ## The package matches the notebooks; style; types
	$(BIN)/python tools/notebooks.py check
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

export: $(INSTALLED)  ## Format and clean the notebooks, and write the package from them
	$(BIN)/python tools/notebooks.py export

pins: $(INSTALLED)  ## Add what is new to the pinned public API, stage keys and golden losses
	for file in project/test_public_api stored/test_stage_keys stored/test_golden; do PYTHONPATH=tests $(BIN)/python tests/$$file.py || exit; done

chapters: $(INSTALLED)  ## Run the tour and the chapters, and store their outputs in them; `ONLY=nbs/methods/ewc.ipynb` runs one
	$(BIN)/python tools/chapters.py $(ONLY)

book: $(INSTALLED)  ## Build the chapters, the manual and an API reference into build/book/
	$(BIN)/python tools/build_book.py

bench: $(INSTALLED)  ## Speed and memory against the baselines; `make bench ONLY="text ewc"` runs some parts
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	PYTHONPATH=tests $(BIN)/python -m benchmarks $(ONLY)

reports: $(INSTALLED)  ## Redraw every published report from its tables, and the scorecard
	for folder in outputs/*/provenance.json; do $(BIN)/ll-pretrain render $$(dirname $$folder) || exit; done
	$(MAKE) scorecard

scorecard: $(INSTALLED)  ## Write outputs/README.md from the published reports
	$(BIN)/python tools/scorecard.py

install-check:  ## Install the last commit from a wheel and from git into a clean environment, and use it from an empty folder
	PYTHON=$(PYTHON) tools/install-check

lab: $(INSTALLED)  ## Open JupyterLab on the tour
	$(BIN)/jupyter lab --ip 127.0.0.1 nbs/index.ipynb --ServerApp.root_dir=.

$(INSTALLED): settings.ini setup.py
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev,dask,lora,onnx]"
	touch $@
