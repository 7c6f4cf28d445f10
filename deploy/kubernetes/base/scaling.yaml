# Needs KEDA. A secured cluster also needs a TriggerAuthentication.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: feedlabel-worker
spec:
  scaleTargetRef: { name: feedlabel-worker }
  # Not zero: the workers also keep Redis filled. More than the partitions would idle.
  minReplicaCount: 1
  maxReplicaCount: 6
  triggers:
    # Each threshold is about half a minute's work for one CPU worker.
    - type: kafka
      metadata:
        bootstrapServers: from-the-config-map
        topic: feedlabel.tweets
        consumerGroup: feedlabel.worker.tweets
        lagThreshold: "5000"
        offsetResetPolicy: earliest
    - type: kafka
      metadata:
        bootstrapServers: from-the-config-map
        topic: feedlabel.articles
        consumerGroup: feedlabel.worker.articles
        lagThreshold: "800"
        offsetResetPolicy: earliest
