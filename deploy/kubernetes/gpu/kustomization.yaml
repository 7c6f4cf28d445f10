# One GPU for each worker: kubectl apply -k deploy/kubernetes/gpu
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
images:
  - { name: feedlabel, newName: feedlabel, newTag: cuda }
patches:
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: feedlabel-worker
      spec:
        # A surge would wait for a spare GPU.
        strategy:
          rollingUpdate: { maxSurge: 0, maxUnavailable: 1 }
        template:
          spec:
            containers:
              - name: worker
                env:
                  - { name: FEEDLABEL_DEVICE, value: cuda }
                resources:
                  requests: { cpu: "4", memory: 6Gi }
                  limits: { memory: 8Gi, nvidia.com/gpu: 1 }
