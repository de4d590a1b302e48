"""The imports that `rlvr train` needs, done once for all the processes that fork from here."""

import mlflow.store.tracking.sqlalchemy_store  # noqa: F401
import transformers.models.llama.modeling_llama  # noqa: F401

import rlvr.flows.train
import rlvr.stages.worker.local  # noqa: F401
