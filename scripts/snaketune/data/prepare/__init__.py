"""From the readers' tables to splits and encoded rows, with an account of every row."""
