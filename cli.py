"""Launch the kdstore command line from a checkout."""

from kdstore.cli import main

if __name__ == "__main__":
    main()
