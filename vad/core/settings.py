"""The base class of all settings, and their validation."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from vad.core.addresses import REDACTED, is_address
from vad.core.errors import UsageError

type Params = Mapping[str, Any]  # nested values, keyed as in params.yaml

Count = Annotated[int, Field(ge=1)]
IterationCount = Annotated[int, Field(ge=0)]  # 0 leaves a network untrained
# A model's header is checked against its arrays only after the layers are allocated, so their sizes are bounded.
ChannelCount = Annotated[int, Field(ge=1, le=1024)]
ChannelCountPair = Annotated[list[ChannelCount], Field(min_length=2, max_length=2)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
UnitInterval = Annotated[float, Field(ge=0, le=1)]
OpenUnitInterval = Annotated[float, Field(gt=0, lt=1)]
NAME_PATTERN = r"^[a-z][a-z0-9_]*$"  # any other character breaks or merges DVC's stage names
NAME_RULE = "a name has lower-case letters, digits and underscores, and starts with a letter"
Name = Annotated[str, Field(pattern=NAME_PATTERN)]


class Section(BaseModel):
    """A section of params.yaml. The docstring of a subclass becomes the section's comment."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, serialize_by_alias=True, defer_build=True
    )

    @classmethod
    def get_field_names(cls) -> dict[str, str]:
        """Map each key in params.yaml to the name of its attribute."""
        return {field.alias or name: name for name, field in cls.model_fields.items()}

    def select(self, keys: Collection[str]) -> Self:
        """Return a copy that has only the dotted `keys`. Reading any other attribute raises an error."""
        selected = self.model_copy()
        for key, name in self.get_field_names().items():
            if nested_keys := [dotted.partition(".")[2] for dotted in keys if dotted.startswith(f"{key}.")]:
                vars(selected)[name] = getattr(self, name).select(nested_keys)
            elif key not in keys:
                del vars(selected)[name]
        return selected

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in type(self).model_fields:
                raise UsageError(f"a step reads the setting {name}, which its `sections` do not declare")
            return super().__getattr__(name)


def define_setting(default: Any, description: str | None = None, key: str | None = None) -> Any:
    """Declare a field with its comment in params.yaml, and its key there if that differs from the attribute."""
    return Field(default=default, description=description, alias=key)


def merge_settings(base: Params, overrides: Params) -> dict[str, Any]:
    """Apply `overrides` to `base`, recursively. An override of None keeps the base value."""
    merged = dict(base)
    for key, value in overrides.items():
        if isinstance(value, Mapping) and isinstance(base.get(key), Mapping):
            merged[key] = merge_settings(base[key], value)
        elif value is not None or key not in base:
            merged[key] = value
    return merged


def unflatten_keys(values: Params) -> dict[str, Any]:
    """{"a.b": 1} -> {"a": {"b": 1}}"""
    nested: dict[str, Any] = {}
    for dotted_key, value in values.items():
        for key in reversed(dotted_key.split(".")):
            value = {key: value}
        nested = merge_settings(nested, value)
    return nested


def flatten_keys(values: Params) -> dict[str, Any]:
    """{"a": {"b": 1}} -> {"a.b": 1}"""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{nested_key}": item for nested_key, item in flatten_keys(value).items()}
        else:
            flat[str(key)] = value
    return flat


def get_setting(values: Params, dotted_key: str) -> Any:
    """Return the value of `dotted_key`, or None if it is not set."""
    value: Any = values
    for key in dotted_key.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def _describe_violation(violation: Any, key_prefixes: Mapping[str, str]) -> str:
    parts = [str(part) for part in violation["loc"] if part != "[key]"]
    key = ".".join([key_prefixes.get(part, part) for part in parts[:1]] + parts[1:])
    if violation["type"] == "extra_forbidden":
        return f"{key} is not a setting"
    if violation["type"] == "missing":
        return f"{key} is missing"
    if violation["type"] == "value_error":
        return f"{key}: {violation['ctx']['error']}"
    if violation["type"] == "string_pattern_mismatch" or "[key]" in violation["loc"]:
        return f"{key}: {NAME_RULE}"
    value = REDACTED if is_address(str(violation["input"])) else repr(violation["input"])[:80]
    return f"{key} is {value}: {violation['msg'][0].lower()}{violation['msg'][1:]}"


def validate_settings[Settings: Section](
    settings_class: type[Settings], values: Params, key_prefixes: Mapping[str, str] | None = None
) -> Settings:
    """Validate `values` over the defaults. `key_prefixes` gives the dotted key of a field for error messages."""
    try:
        return settings_class.model_validate(merge_settings(settings_class().model_dump(), values))
    except ValidationError as error:
        violations = [_describe_violation(violation, key_prefixes or {}) for violation in error.errors()]
        raise UsageError(f"invalid settings: {'; '.join(violations[:10])}") from None


def load_section[Settings: Section](settings_class: type[Settings], params: Params, dotted_key: str) -> Settings:
    """Validate one section of `params`, and nothing else."""
    values = get_setting(params, dotted_key)
    if not isinstance(values, Mapping | None):
        raise UsageError(f"invalid settings: {dotted_key} must hold `key: value` settings")
    key_prefixes = {key: f"{dotted_key}.{key}" for key in (*settings_class.get_field_names(), *(values or ()))}
    return validate_settings(settings_class, values or {}, key_prefixes)
