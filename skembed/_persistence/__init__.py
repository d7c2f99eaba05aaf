"""The stored form of estimators and configs: its version, and the migrations."""
