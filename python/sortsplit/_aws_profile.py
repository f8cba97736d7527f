"""Asks botocore about an AWS profile, and prints the answer as JSON.

The core runs this file as a program, with the question and the profile's name as arguments. So a
refresh never waits for the caller's GIL, and no secret passes through the caller's loggers.
"""

import json
import sys
from typing import Any

# The messages of other errors may quote a server or a credential_process, and so a secret.
_QUOTABLE = {
    "ConfigParseError",
    "InfiniteLoopConfigError",
    "InvalidConfigError",
    "PartialCredentialsError",
    "ProfileNotFound",
}
_TRANSIENT = {
    "ConnectTimeoutError",
    "ConnectionClosedError",
    "EndpointConnectionError",
    "ReadTimeoutError",
}


def settings(session: Any) -> dict[str, Any]:
    """The profile's settings by object_store's names, and whether it has a way to sign in."""
    from botocore.configprovider import ConfiguredEndpointProvider

    profile = session.get_scoped_config()
    found = {"aws_region": profile.get("region")}
    if not session.get_config_variable("ignore_configured_endpoint_urls"):
        endpoint = ConfiguredEndpointProvider(session.full_config, profile, "s3", environ={})
        found["aws_endpoint"] = endpoint.provide()
    ways = ("aws_access_key_id", "aws_secret_access_key", "role_arn", "credential_process")
    return {
        "settings": {name: value for name, value in found.items() if value},
        "signs_in": any(name in ways or name.startswith(("sso_", "login_")) for name in profile),
    }


def credentials(session: Any) -> dict[str, Any]:
    """The profile's keys, and for how many seconds they hold."""
    # A profile that fails must not turn into the machine's own account.
    for method in ("container-role", "iam-role", "ec2-credentials-file", "boto-config"):
        session.get_component("credential_provider").remove(method)
    found = session.get_credentials()
    if found is None:
        return {"error": "it has no credentials", "is_transient": False}
    keys = found.get_frozen_credentials()
    return {
        "key_id": keys.access_key,
        "secret_key": keys.secret_key,
        "token": keys.token or None,
        "secs_left": found._seconds_remaining() if getattr(found, "_expiry_time", None) else None,
    }


def _failure(error: Exception, profile: str) -> dict[str, Any]:
    kind = type(error).__name__
    answer = getattr(error, "response", None) or {}
    status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    if kind in _QUOTABLE:
        cause = str(error)
    elif "SSO" in kind or kind == "TokenRetrievalError":
        cause = f"its single sign-on is missing or over; run `aws sso login --profile {profile}`"
    else:
        code = answer.get("Error", {}).get("Code", kind)
        cause = f"{code}; `aws sts get-caller-identity --profile {profile}` tells more"
    return {"error": cause, "is_transient": kind in _TRANSIENT or status == 429 or status >= 500}


def ask(question: str, profile: str) -> dict[str, Any] | None:
    """The answer to ``settings`` or ``credentials``; None without botocore."""
    try:
        from botocore.session import Session
    except ImportError:
        return None
    try:
        session = Session(profile=profile)
        is_absent = profile == "default" and profile not in session.available_profiles
        if question == "settings":
            return {"settings": {}, "signs_in": False} if is_absent else settings(session)
        return credentials(session)
    except Exception as error:
        return _failure(error, profile)


if __name__ == "__main__":
    json.dump(ask(*sys.argv[1:]), sys.stdout)
