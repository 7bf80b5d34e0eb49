"""Where names become files. All that differs between the embedded engine and a served one is its Site."""
