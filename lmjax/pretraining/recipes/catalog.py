"""The recipe for each kind of encoder."""

from typing import Any

from lmjax.common.arrays import DTypeName
from lmjax.models.cove_config import CoveConfig
from lmjax.models.elmo_config import ElmoConfig
from lmjax.models.static_config import VectorsConfig
from lmjax.models.transformer_config import TransformerConfig
from lmjax.pretraining.config import PretrainConfig
from lmjax.pretraining.objectives.translation import TranslationConfig
from lmjax.pretraining.recipes.cove import CoveRecipe
from lmjax.pretraining.recipes.elmo import ElmoRecipe
from lmjax.pretraining.recipes.recipe import Recipe
from lmjax.pretraining.recipes.transformer import TransformerRecipe
from lmjax.pretraining.recipes.translation import TranslationRecipe
from lmjax.pretraining.recipes.word_vectors import WordVectorsRecipe

_RECIPES: dict[type, type[Recipe]] = {
    TransformerConfig: TransformerRecipe,
    ElmoConfig: ElmoRecipe,
    CoveConfig: CoveRecipe,
    VectorsConfig: WordVectorsRecipe,
}


def recipe_for(config: PretrainConfig) -> Recipe:
    """Returns the recipe for the kind of encoder that the config's objective trains."""
    if isinstance(config.objective, TranslationConfig):
        return TranslationRecipe(config)
    return _RECIPES[config.objective.SECTION_TYPES["model"]](config)


def abstract_objective(config: PretrainConfig, dtype: DTypeName, devices: int) -> Any:
    """Returns the run's objective on random text, for compiling or timing a step without reading the corpus."""
    return recipe_for(config).abstract_objective(dtype, devices)
