apiVersion: v2
name: muster
description: Replicas of the Muster cloud node provisioner, on a PostgreSQL database that you provide
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
