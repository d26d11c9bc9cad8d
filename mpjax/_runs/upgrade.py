"""What the `config.json` of an earlier format leaves unsaid."""

from typing import Any

_FORMAT_1_METHODS = {
    "label_smoothing": "label smoothing",
    "focal_gamma": "focal loss",
    "hidden_weight": "hidden penalty",
    "activity_weight": "activity penalty",
    "dropout": "dropout",
    "weight_decay": "L2",
}


def upgraded(config: dict[str, Any]) -> dict[str, Any]:
    """The description of the same run in today's terms. Its `format_version` stays that of the file."""
    settings, data = config["settings"], config["data"]
    if config["format_version"] >= 3 or not (isinstance(settings, dict) and isinstance(data, dict)):
        return config
    if config["format_version"] == 1:
        config = {"methods": _methods_of_format_1(settings)} | config
    # At a dropout of 0, a user's model ran with its own default.
    model = settings.get("model")
    dropout = model.get("options", {}).get("dropout") if isinstance(model, dict) else None
    if isinstance(dropout, float) and 0 < dropout < 1 and not settings.get("dropout"):
        methods = config.get("methods", {}) | {"dropout": "dropout"}
        config = config | {"settings": settings | {"dropout": dropout}, "methods": methods}
    return {"origin": ""} | config | {"data": data | {"screened": False, "mirrorable": True}}


def _methods_of_format_1(settings: dict[str, Any]) -> dict[str, str]:
    on = {name: value for name, value in settings.items() if value}
    plain = on.get("objective") == "likelihood" or (
        on.get("alpha", 1) == 1 and on.get("prior") != "frequency"
    )
    methods = {name: method for name, method in _FORMAT_1_METHODS.items() if name in on}
    return methods if plain else {"objective": "α"} | methods
