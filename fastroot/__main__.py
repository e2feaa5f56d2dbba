"""The entry point of `python -m fastroot`."""

from fastroot.cli import main

raise SystemExit(main())
