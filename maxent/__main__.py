"""Entry point for ``python -m maxent``, which is equivalent to the ``maxent`` command."""

from maxent.cli.main import run_cli

if __name__ == "__main__":
    run_cli()
