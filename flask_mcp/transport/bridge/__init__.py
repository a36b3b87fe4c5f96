"""The bridge from a sync request to the SDK's async kernel."""
