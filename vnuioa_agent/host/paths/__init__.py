"""Following a guest's ports and disks to the physical devices behind them."""
