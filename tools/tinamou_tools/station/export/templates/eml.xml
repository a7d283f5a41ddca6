<?xml version="1.0" encoding="UTF-8"?>
<eml:eml xmlns:eml="eml://ecoinformatics.org/eml-2.1.1" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xsi:schemaLocation="eml://ecoinformatics.org/eml-2.1.1
                        http://rs.gbif.org/schema/eml-gbif-profile/1.1/eml.xsd"
    packageId="tinamou-{{ last_day }}" system="http://gbif.org" scope="system" xml:lang="en">
  <dataset>
    <title>Acoustic detections by Tinamou sensors</title>
    <creator><positionName>Station operator</positionName></creator>
    <metadataProvider><positionName>Station operator</positionName></metadataProvider>
    <pubDate>{{ last_day }}</pubDate>
    <language>en</language>
    <abstract><para>Each record is a class that a model detected at one site on one local day. Nobody has
    reviewed the detections, and some will be false. A class with no record may have been
    present.</para></abstract>
    <contact><positionName>Station operator</positionName></contact>
  </dataset>
</eml:eml>
