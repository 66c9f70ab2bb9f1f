"""Operators: the kernel contract (`kernel`, `node`), the `registry`, and a package a group."""
