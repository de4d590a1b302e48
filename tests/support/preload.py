"""The imports that the stages need, done once for all the processes that fork from here."""

import datasets  # noqa: F401
import mlflow.store.tracking.sqlalchemy_store  # noqa: F401
import transformers.models.llama.modeling_llama  # noqa: F401

import rlvr.flows.prepare
import rlvr.flows.report
import rlvr.flows.train
import rlvr.stages.worker.local  # noqa: F401
