"""Fails unless the lowest versions that setup.cfg allows are the ones installed."""

import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version


def requirements_of(distribution, extras=()):
    for each in map(Requirement, distribution.requires or ()):
        if not each.marker or any(each.marker.evaluate({"extra": x}) for x in ("", *extras)):
            yield each


def who_rules_out(name, version):
    return [
        distribution.name
        for distribution in metadata.distributions()
        for each in requirements_of(distribution)
        if canonicalize_name(each.name) == canonicalize_name(name) and version not in each.specifier
    ]


def main(*extras):
    for each in requirements_of(metadata.distribution("flask-mcp"), extras):
        (floor,) = (Version(part.version) for part in each.specifier if part.operator == ">=")
        if (installed := Version(metadata.version(each.name))) != floor:
            if not (others := who_rules_out(each.name, floor)):
                sys.exit(f"{each.name} is at {installed}, so its floor {floor} is not tested.")
            print(f"{each.name} is tested at {installed}: {', '.join(others)} rules out {floor}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
