"""Run the command line as `python -m kdstore`."""

from kdstore.cli import main

if __name__ == "__main__":
    main(prog_name="kdstore")
