"""Servers other than kio's. Each is a program that prints its address."""
