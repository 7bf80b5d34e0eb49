"""The transforms of a dataset, one file for each family. base.py says what a stage must do."""
