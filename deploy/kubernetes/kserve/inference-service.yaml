apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: models
spec:
  predictor:
    model:
      runtime: tensorduct
      modelFormat: {name: triton}
      protocolVersion: v2
      storageUri: pvc://models/ # a model repository
