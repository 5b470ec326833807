"""The one graph that every front end writes and every back end reads."""

from ndtc.graph.builder import Builder
from ndtc.graph.interpreter import Interpreter
from ndtc.graph.ir import Graph, Node, Operation
from ndtc.graph.operations import table as ops

__all__ = ["Builder", "Graph", "Interpreter", "Node", "Operation", "ops"]
