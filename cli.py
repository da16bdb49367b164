"""Launch the kdstore command line from a checkout."""

from kdstore.cli import run

if __name__ == "__main__":
    run()
