"""Train image classifiers whose class and findings agree, within a stated budget."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lagrange_consistency import collector

__version__ = "0.1.0"

if TYPE_CHECKING:
    from lagrange_consistency.budget.batch import BatchBudget as BatchBudget
    from lagrange_consistency.budget.budget import Budget as Budget
    from lagrange_consistency.budget.constraints import Constraint as Constraint
    from lagrange_consistency.budget.constraints import Parts as Parts
    from lagrange_consistency.budget.outputs import Outputs as Outputs
    from lagrange_consistency.budget.schemes import DualScheme as DualScheme
    from lagrange_consistency.budget.sensitivity import min_sensitivity as min_sensitivity
    from lagrange_consistency.budget.weights import LossTerm as LossTerm
    from lagrange_consistency.errors import InputError as InputError
    from lagrange_consistency.errors import TrainingError as TrainingError
    from lagrange_consistency.export.paper import export_results as export_results
    from lagrange_consistency.logic.rules import EDEMA as EDEMA
    from lagrange_consistency.logic.rules import Rules as Rules
    from lagrange_consistency.methods.method import Method as Method
    from lagrange_consistency.methods.problem import Problem as Problem
    from lagrange_consistency.models.saved import load_model as load_model
    from lagrange_consistency.results.reader import Results as Results
    from lagrange_consistency.settings import Comparison as Comparison
    from lagrange_consistency.settings import Limits as Limits
    from lagrange_consistency.settings import Recipe as Recipe
    from lagrange_consistency.settings import Tuning as Tuning
    from lagrange_consistency.studies.comparison import compare as compare
    from lagrange_consistency.studies.evaluation import evaluate as evaluate
    from lagrange_consistency.studies.tuning import tune as tune

# Names are imported on first use: torch takes seconds, and `--help` should not.
_PUBLIC = {
    "budget.batch": ["BatchBudget"],
    "budget.budget": ["Budget"],
    "budget.constraints": ["Constraint", "Parts"],
    "budget.outputs": ["Outputs"],
    "budget.schemes": ["DualScheme"],
    "budget.sensitivity": ["min_sensitivity"],
    "budget.weights": ["LossTerm"],
    "errors": ["InputError", "TrainingError"],
    "export.paper": ["export_results"],
    "methods.method": ["Method"],
    "methods.problem": ["Problem"],
    "logic.rules": ["EDEMA", "Rules"],
    "results.reader": ["Results"],
    "settings": ["Comparison", "Limits", "Recipe", "Tuning"],
    "studies.comparison": ["compare"],
    "studies.evaluation": ["evaluate"],
    "studies.tuning": ["tune"],
    "models.saved": ["load_model"],
}
_MODULES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with collector.paused():
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
