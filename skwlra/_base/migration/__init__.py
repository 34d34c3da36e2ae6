"""Turning the state of models that earlier releases stored into today's."""
