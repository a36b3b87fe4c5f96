"""The app's own views, as tools."""
