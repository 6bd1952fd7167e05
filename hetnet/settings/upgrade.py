"""The saved settings of a run from an earlier format, in today's form."""

from typing import Any

from hetnet.settings.scenario import in_fractions
from hetnet_envs.tasks import TASKS

# Format 1 divided what these heard by the talkers, and their weights have learned to expect that.
_SETTINGS_BY_MODEL = {"commnet": {"comm_divisor": "talkers"}, "ic3net": {"comm_divisor": "talkers"}}
_SETTINGS_OUTSIDE = {"image_min_side": 5, "normalize_images": False}
_LEARNER = {"novelty": 0.0, "max_kl": 0.0, "min_entropy": 0.0, "warmup": 0.0}
_LEARNER |= {"stagger": False, "dot_attention": False, "free_means": True}
_NEVER_SILENT = ("hetnet", "commnet", "tarmac", "magic", "independent")


def upgrade_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """For a run's own settings, which name every setting of their release, so that nothing newer is changed."""
    if "oracle_links" in settings:
        return settings
    settings = _LEARNER | settings
    outside = {} if settings.get("env_name", "predator_capture") in TASKS else _SETTINGS_OUTSIDE
    settings = {"age_input": False} | outside | _SETTINGS_BY_MODEL.get(settings.get("model", ""), {}) | settings
    # A curriculum moved through fractions, however its stops were written.
    curriculum = in_fractions(settings.get("curriculum") or {})
    return settings | {
        "curriculum": curriculum,
        "flat_image_stacks": bool(outside),
        "oracle_links": _had_oracle(settings),
    }


def _had_oracle(settings: dict[str, Any]) -> bool:
    """Whether knowing who is alive and in range can have made a difference to the run."""
    model, task = settings.get("model", "hetnet"), settings.get("env_name", "predator_capture")
    may_leave = task not in TASKS or task == "traffic_junction"
    is_local = settings.get("comm_range", -1) != -1 or settings.get("comm_neighbors") or settings.get("comm_offsets")
    is_late = settings.get("comm_delay") or settings.get("comm_max_age")
    goes_unheard = is_late or settings.get("comm_drop") or settings.get("lossy_comm") or model not in _NEVER_SILENT
    counts_teammates = model == "commnet" or model not in _NEVER_SILENT
    return bool((is_late and may_leave) or (counts_teammates and goes_unheard and (may_leave or is_local)))
