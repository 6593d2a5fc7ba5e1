"""A knowledge base: conf/knowledge/NAME.yaml."""

from runner.spec.base import Names, Spec


class KnowledgeBase(Spec):
    sources: Names
