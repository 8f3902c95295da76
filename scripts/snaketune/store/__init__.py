"""What preparing the data leaves for the later stages."""
