"""A library's name as a CMake target."""

import re

_TAKEN = re.compile(
    # CMake's own targets, and those of its generators, CTest and CPack
    "all|clean|help|install|preinstall|test|package|package_source|edit_cache|rebuild_cache|depend|codegen"
    "|list_install_components|default_target|cmake_.*|Makefile|CMakeFiles"
    "|(Continuous|Experimental|Nightly).*"
    # Keywords of the commands that take a target, and in capitals the targets of IDEs' projects
    "|debug|optimized|general|PUBLIC|PRIVATE|INTERFACE|LINK_.*|STATIC|SHARED|MODULE|OBJECT|UNKNOWN|ALIAS"
    "|IMPORTED|GLOBAL|SYSTEM|BEFORE|AFTER|EXCLUDE_FROM_ALL|ALL_BUILD|ZERO_CHECK|RUN_TESTS|INSTALL|PACKAGE"
    # Libraries that a target of the same name would hide, and Zephyr's targets
    "|c|m|dl|rt|gcc|pthread|app|kernel|flash|run|zephyr.*"
)


def cmake_target(name: str) -> str:
    """No library's own name starts with ndtc, so the other form is always free."""
    return f"ndtc_{name}" if _TAKEN.fullmatch(name) else name
