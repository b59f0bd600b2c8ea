# The shop of docs/from-2x-to-1.3x.md, before anything is adopted. Each pod requests two cores.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: storefront
  labels: {servicescale.io/tier: "0"}
spec:
  replicas: 4
  selector:
    matchLabels: {app: storefront}
  template:
    metadata:
      labels: {app: storefront}
    spec:
      containers:
        - name: app
          image: nginx:1.27
          env:
            - {name: CHECKOUT_URL, value: "http://checkout"}
          resources:
            requests: {cpu: "2", memory: 4Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  labels: {servicescale.io/tier: "0"}
spec:
  replicas: 3
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
        - name: app
          image: nginx:1.27
          env:
            - {name: GEO_ADDR, value: "geo:80"}
          resources:
            requests: {cpu: "2", memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: checkout
spec:
  selector: {app: checkout}
  ports: [{port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: search
  labels: {servicescale.io/tier: "1"}
spec:
  replicas: 3
  selector:
    matchLabels: {app: search}
  template:
    metadata:
      labels: {app: search}
    spec:
      containers:
        - name: app
          image: nginx:1.27
          resources:
            requests: {cpu: "2", memory: 4Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: accounts
  labels: {servicescale.io/tier: "2"}
spec:
  replicas: 1
  selector:
    matchLabels: {app: accounts}
  template:
    metadata:
      labels: {app: accounts}
    spec:
      containers:
        - name: app
          image: nginx:1.27
          resources:
            requests: {cpu: "2", memory: 4Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reviews
  labels: {servicescale.io/tier: "3"}
spec:
  replicas: 4
  selector:
    matchLabels: {app: reviews}
  template:
    metadata:
      labels: {app: reviews}
    spec:
      containers:
        - name: app
          image: nginx:1.27
          resources:
            requests: {cpu: "2", memory: 4Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: geo
  labels: {servicescale.io/tier: "4"}
spec:
  replicas: 2
  selector:
    matchLabels: {app: geo}
  template:
    metadata:
      labels: {app: geo}
    spec:
      containers:
        - name: app
          image: nginx:1.27
          resources:
            requests: {cpu: "2", memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: geo
spec:
  selector: {app: geo}
  ports: [{port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: training
  labels: {servicescale.io/tier: "5"}
spec:
  replicas: 5
  selector:
    matchLabels: {app: training}
  template:
    metadata:
      labels: {app: training}
    spec:
      containers:
        - name: app
          image: nginx:1.27
          resources:
            requests: {cpu: "2", memory: 4Gi}
