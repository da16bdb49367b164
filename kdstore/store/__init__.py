"""The public `Store`: it checks input, runs transactions, and hands the work down."""
