"""The experiments of Calhas and Henriques, and what becomes of their claims."""

from popfield.paper.run import Reproduction, reproduce

__all__ = ["Reproduction", "reproduce"]
