"""A model that computes with torch, for another process to serve."""

import tensorduct as td
import torch


@td.model(inputs={"x": torch.bfloat16}, outputs={"y": torch.bfloat16, "total": td.Spec(torch.float32, [])})
def double(x, call):
    y = call.empty(x.shape, torch.bfloat16)
    torch.mul(torch.from_dlpack(x), 2, out=torch.from_dlpack(y))
    return {"y": y, "total": torch.from_dlpack(x).float().sum()}


if __name__ == "__main__":
    double.serve()
