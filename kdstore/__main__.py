"""Run the command line as `python -m kdstore`."""

from kdstore.cli import run

if __name__ == "__main__":
    run()
