apiVersion: v2
name: hostpool
description: An operator that runs durable workflows on pools of worker pods, and deploys them without stranding a run
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
keywords: [workflow, durable, postgres, operator]
annotations:
  artifacthub.io/license: MIT OR Apache-2.0
  artifacthub.io/operator: "true"
