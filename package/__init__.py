"""Recommendations that follow a user click by click."""
