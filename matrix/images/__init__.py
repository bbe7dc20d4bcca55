"""Plans and builds images that are named by their content, and fetches their packages."""
