"""Providers' quirks as data, and the one request builder that reads them."""

from llmlab.providers.builder import build_request
from llmlab.providers.profile import Profile, Rule, get_profile, profile_names
from llmlab.providers.target import Target, drop_reason, in_range, providers_taking

__all__ = [
    "Profile",
    "Rule",
    "Target",
    "build_request",
    "drop_reason",
    "get_profile",
    "in_range",
    "profile_names",
    "providers_taking",
]
