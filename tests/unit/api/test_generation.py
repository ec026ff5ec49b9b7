import pytest
from marshmallow import ValidationError, validates_schema
from marshmallow.validate import Range

from berth.api.meta import Struct
from berth.api.schemas.fields import NOT_EMPTY, OneOf, flag, problems
from berth.api.schemas.generation import Lenient, Rule, Strict


class Door(Struct, frozen=True):
    door_name: str
    is_open: bool = False


class Shed(Struct, frozen=True):
    floor_area: int | None = None
    colors: tuple[str, ...] = ()
    doors: tuple[Door, ...] = ()


def test_a_strict_schema_takes_keys_types_and_nesting_from_the_struct():
    assert problems(Strict.of(Shed)(), {"floorArea": "1", "doors": [{"isOpen": "yes", "doorNam": "a"}]}) == [
        "floorArea: must be a whole number, without quotes",
        "doors[0].doorName: missing data for required field",
        "doors[0].isOpen: not a valid boolean",
        "doors[0].doorNam: unknown key; did you mean doorName?",
    ]


def test_a_lenient_schema_checks_only_the_fields_that_have_a_rule():
    schema = Lenient.of(Shed, floor_area=Range(min=1))()
    assert problems(schema, {"floorArea": 0, "colors": 1, "new": 1}) == [
        "floorArea: must be greater than or equal to 1"
    ]


def test_a_list_has_one_check_for_its_items_and_one_for_the_whole():
    schema = Strict.of(Shed, colors=Rule(OneOf("red"), whole_list=NOT_EMPTY))()
    assert problems(schema, {"colors": ["red", "blue"]}) == ["colors[1]: 'blue' is not one of red"]
    assert problems(schema, {"colors": []}) == ["colors: must not be empty"]


def test_keys_can_be_left_out_and_added():
    schema = Strict.of(Shed, without=["doors"], extra={"heated": flag()})()
    assert problems(schema, {"x": 1}) == ["x: unknown key; the keys are floorArea, colors, heated"]


def test_a_hook_gets_the_keys_as_they_are_written():
    @validates_schema
    def refuse(shed):
        raise ValidationError(", ".join(shed))

    assert problems(Strict.of(Shed, refuse)(), {"floorArea": 1}) == ["floorArea"]


def test_a_rule_for_a_field_that_the_struct_lacks_is_an_error():
    with pytest.raises(TypeError, match="Shed has no field height"):
        Lenient.of(Shed, height=Range(min=1))
