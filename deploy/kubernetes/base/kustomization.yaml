# Set the two addresses here, and the image in ../cpu or ../gpu.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [worker.yaml, scaling.yaml]
configMapGenerator:
  - name: feedlabel
    literals:
      - FEEDLABEL_KAFKA=kafka.default.svc:9092
      - FEEDLABEL_REDIS=redis://redis.default.svc:6379
replacements:
  - source: { kind: ConfigMap, name: feedlabel, fieldPath: data.FEEDLABEL_KAFKA }
    targets:
      - select: { kind: ScaledObject }
        fieldPaths: [spec.triggers.*.metadata.bootstrapServers]
