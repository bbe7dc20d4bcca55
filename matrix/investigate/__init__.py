"""What follows a red cell: its bundle, its releases, its commit and its smallest form."""
