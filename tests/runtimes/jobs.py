"""Jobs like those that the daemon sends a model's process."""


def port(name, dims, data_type="FP32"):
    return {
        "name": name,
        "data_type": f"TYPE_{data_type}",
        "dims": dims,
        "optional": False,
        "allow_ragged_batch": False,
    }


def job_for(file, runtime, parameters=None, **config):
    defaults = {
        "name": "m",
        "max_batch_size": 0,
        "batch_input": [],
        "batch_output": [],
        "optimization": {},
        "instance_group": [{"count": 1, "gpus": [], "passive": False}],
        "parameters": {key: {"string_value": value} for key, value in (parameters or {}).items()},
    }
    return {
        "action": "auto_complete",
        "config": defaults | config,
        "file": str(file),
        "runtime": runtime,
        "instance": {"Kind": "CPU", "Device": 0},
        "backend_config": None,
    }
